package moving

import (
	"errors"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
)

// wantError takes an empty text to mean no error.
func wantError(t *testing.T, what string, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got %v, want %q", what, err, text)
	}
}

// runningMove plans the move of claim c, whose pod db-1 runs and is ready. So is db-0.
func runningMove(t *testing.T) (*Planner, move.Move, *corev1.Pod) {
	p := plannerFor(t, func(s *scene) {
		for i := range s.pods {
			s.pods[i].Status = corev1.PodStatus{
				Phase: corev1.PodRunning, StartTime: new(metav1.Now()), Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			}
		}
	})
	m, err := p.Plan(t.Context(), "pvc-c", move.Request{ID: "abc", Node: "large"})
	if err != nil {
		t.Fatal(err)
	}
	return p, m, &p.Pods[1]
}

func budget(name string, desired, expected int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: named(name),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}},
		Status:     policyv1.PodDisruptionBudgetStatus{DesiredHealthy: desired, ExpectedPods: expected, CurrentHealthy: 2},
	}
}

func TestOnlyABudgetThatCanNeverAllowTheEvictionBlocks(t *testing.T) {
	type edit = func(*policyv1.PodDisruptionBudget, *corev1.Pod)
	fresh := func(minAvailable, maxUnavailable *intstr.IntOrString) edit {
		return func(b *policyv1.PodDisruptionBudget, _ *corev1.Pod) {
			b.Generation, b.Spec.MinAvailable, b.Spec.MaxUnavailable = 1, minAvailable, maxUnavailable
		}
	}
	p, m, pod := runningMove(t)
	ready := pod.Status
	for name, c := range map[string]struct {
		edit edit
		want string
	}{
		"all must stay":         {func(*policyv1.PodDisruptionBudget, *corev1.Pod) {}, "it needs 2 of 2 pods"},
		"a replica is down now": {func(b *policyv1.PodDisruptionBudget, _ *corev1.Pod) { b.Status.ExpectedPods = 3 }, ""},
		"of other pods":         {func(b *policyv1.PodDisruptionBudget, _ *corev1.Pod) { b.Spec.Selector.MatchLabels["app"] = "web" }, ""},
		"of no pod":             {func(b *policyv1.PodDisruptionBudget, _ *corev1.Pod) { b.Spec.Selector = nil }, ""},
		"of every pod":          {func(b *policyv1.PodDisruptionBudget, _ *corev1.Pod) { b.Spec.Selector.MatchLabels = nil }, "it needs 2 of 2"},
		"pods without an owner": {func(b *policyv1.PodDisruptionBudget, _ *corev1.Pod) { b.Status = policyv1.PodDisruptionBudgetStatus{} }, "counts none"},
		"a Pending pod":         {func(_ *policyv1.PodDisruptionBudget, pod *corev1.Pod) { pod.Status.Phase = corev1.PodPending }, ""},
		"an unready pod that may always go": {func(b *policyv1.PodDisruptionBudget, pod *corev1.Pod) {
			b.Spec.UnhealthyPodEvictionPolicy, pod.Status.Conditions = new(policyv1.AlwaysAllow), nil
		}, ""},
		"an owner that cannot scale": {func(b *policyv1.PodDisruptionBudget, _ *corev1.Pod) {
			b.Status.Conditions = []metav1.Condition{{Type: policyv1.DisruptionAllowedCondition, Reason: policyv1.SyncFailedReason}}
		}, "cannot count"},
		"new, with minAvailable 1":     {fresh(new(intstr.FromInt32(1)), nil), ""},
		"new, with minAvailable 51%":   {fresh(new(intstr.FromString("51%")), nil), "it needs 2 of 2"},
		"new, with maxUnavailable 0":   {fresh(nil, new(intstr.FromInt32(0))), "it needs 2 of 2"},
		"new, with maxUnavailable 10%": {fresh(nil, new(intstr.FromString("10%"))), ""},
	} {
		b := budget("one", 2, 2)
		pod.Status = ready
		c.edit(b, pod)
		client := kubetest.Client(b)
		blockers, err := p.Blockers(t.Context(), client, m)
		if got := strings.Join(blockers, "\n"); err != nil || (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q: %v", name, got, c.want, err)
		}
		wantError(t, name, p.CheckEvictions(t.Context(), client, m), "")
	}
}

func TestPodUnderTwoBudgetsIsRefusedUnlessItIsNotEvicted(t *testing.T) {
	p, m, _ := runningMove(t)
	client := kubetest.Client(budget("one", 1, 2), budget("two", 1, 2))
	wantError(t, "evicted", p.CheckEvictions(t.Context(), client, m), "pod ns/db-1 is under more than one disruption budget (one, two)")
	waiting := m
	waiting.NoEvict = true
	wantError(t, "not evicted", p.CheckEvictions(t.Context(), client, waiting), "")
	forbid(client, "poddisruptionbudgets")
	wantError(t, "without the permission", p.CheckEvictions(t.Context(), client, m), "")
}

func TestJobThatAnEvictionWouldFailIsRefused(t *testing.T) {
	disrupted := func(action batchv1.PodFailurePolicyAction) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}}
	}
	failOn := func(operator batchv1.PodFailurePolicyOnExitCodesOperator) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: batchv1.PodFailurePolicyActionFailJob, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: operator, Values: []int32{42}}}
	}
	spec := func(limit int32, rules ...batchv1.PodFailurePolicyRule) batchv1.JobSpec {
		return batchv1.JobSpec{BackoffLimit: &limit, PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: rules}}
	}
	p, m, pod := runningMove(t)
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "Job", Name: "job", UID: "job", Controller: new(true)}}
	pod.Annotations = map[string]string{batchv1.JobIndexFailureCountAnnotation: "1"}
	for name, c := range map[string]struct {
		spec   batchv1.JobSpec
		failed int32
		want   string
	}{
		"no retry":                 {batchv1.JobSpec{BackoffLimit: new(int32(0))}, 0, "would fail Job job for good, since its backoffLimit of 0"},
		"one retry left":           {spec(3), 2, ""},
		"retries used up":          {spec(3), 3, "backoffLimit of 3"},
		"evictions are ignored":    {spec(0, failOn(batchv1.PodFailurePolicyOnExitCodesOpIn), disrupted(batchv1.PodFailurePolicyActionIgnore)), 0, ""},
		"an earlier rule fails it": {spec(6, failOn(batchv1.PodFailurePolicyOnExitCodesOpNotIn), disrupted(batchv1.PodFailurePolicyActionIgnore)), 0, "podFailurePolicy"},
		"evictions fail it":        {spec(6, disrupted(batchv1.PodFailurePolicyActionFailJob)), 0, "podFailurePolicy"},
		"the index has a retry":    {batchv1.JobSpec{BackoffLimitPerIndex: new(int32(2))}, 0, ""},
		"the index has none":       {batchv1.JobSpec{BackoffLimitPerIndex: new(int32(1))}, 0, "backoffLimitPerIndex of 1"},
	} {
		client := kubetest.Client(&batchv1.Job{ObjectMeta: named("job"), Spec: c.spec, Status: batchv1.JobStatus{Failed: c.failed}})
		wantError(t, name, p.CheckEvictions(t.Context(), client, m), c.want)
	}
}

func TestRehearsalFindsWhatAdmissionRefuses(t *testing.T) {
	denied := apierrors.NewForbidden(corev1.Resource("any"), "", errors.New("against policy"))
	onPV := func(refuses func(*corev1.PersistentVolume) bool) func(runtime.Object) error {
		return func(object runtime.Object) error {
			if pv, ok := object.(*corev1.PersistentVolume); ok && refuses(pv) {
				return denied
			}
			return nil
		}
	}
	onEviction := func(answer error) func(runtime.Object) error {
		return func(object runtime.Object) error {
			if _, ok := object.(*policyv1.Eviction); ok {
				return answer
			}
			return nil
		}
	}
	p, m, _ := runningMove(t)
	live, _ := p.Cache.Volumes.Get("pvc-c")
	for name, c := range map[string]struct {
		admit   func(runtime.Object) error
		lacking []string
		want    string
	}{
		"nothing":              {onEviction(nil), nil, ""},
		"the switched PV":      {onPV(m.HasSwitched), nil, "claim ns/c: the API server would refuse the PV for the new directory"},
		"the fenced PV":        {onPV(volume.Fenced), nil, "the PV that keeps new pods away"},
		"the original PV":      {onPV(func(pv *corev1.PersistentVolume) bool { return !m.HasSwitched(pv) && !volume.Fenced(pv) }), nil, "put back"},
		"the eviction":         {onEviction(denied), nil, "would not evict pod ns/db-1"},
		"the eviction for now": {onEviction(apierrors.NewTooManyRequests("not now", 0)), nil, ""},
		"this user":            {onEviction(nil), []string{"persistentvolumes", "pods"}, ""},
	} {
		client := kubetest.Client(live)
		client.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			create := action.(clienttesting.CreateActionImpl)
			eviction, evicts := create.Object.(*policyv1.Eviction)
			if evicts && len(eviction.DeleteOptions.DryRun) == 0 || !evicts && len(create.CreateOptions.DryRun) == 0 {
				t.Errorf("%s: a %T was sent in earnest", name, create.Object)
			}
			err := c.admit(create.Object)
			return evicts || err != nil, nil, err
		})
		forbid(client, c.lacking...)
		wantError(t, name, p.Rehearse(t.Context(), client, m), c.want)
	}
}
