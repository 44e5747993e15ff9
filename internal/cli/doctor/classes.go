package doctor

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/cli/install"
)

const remakeClass = "parameters cannot be edited: delete the class and make it again, which leaves its volumes alone"

// checkStrayClasses finds classes that are meant for a provisioner like ours, under a name that none in the cluster has.
func (e Exam) checkStrayClasses(ctx context.Context) {
	installs, err := install.All(ctx, e.Client)
	classes, listErr := e.Client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err := cmp.Or(err, listErr); err != nil {
		e.cannotCheck("classes", err)
		return
	}
	for _, sc := range classes.Items {
		served := slices.ContainsFunc(installs, func(in install.Install) bool { return in.Serves(sc.Provisioner) })
		if !served && strings.Contains(sc.Provisioner, "local-path") && (e.Class == "" || e.Class == sc.Name) {
			e.tell(Warning, "class "+sc.Name, "no Deployment serves its provisioner "+sc.Provisioner+", so its claims stay Pending",
				"delete the class, and make it again with `provisioner: "+e.Install.Provisioner+"`")
		}
	}
}

// soundClass is a class that passed its check, and where it keeps volumes.
type soundClass struct {
	storageclass.Class
	storage config.Storage
}

func (e Exam) checkClasses(ctx context.Context, cfg config.Config) []soundClass {
	const check = "classes"
	classes, err := e.Install.Classes(ctx)
	if err != nil {
		e.cannotCheck(check, err)
		return nil
	}
	classes = slices.DeleteFunc(classes, func(sc storagev1.StorageClass) bool { return e.Class != "" && sc.Name != e.Class })
	if len(classes) == 0 {
		e.tell(Failed, check, strings.TrimSpace("no StorageClass "+e.Class)+" names the provisioner "+e.Install.Provisioner,
			"make one with `provisioner: "+e.Install.Provisioner+"`")
	}
	var sound []soundClass
	for i := range classes {
		if c, ok := e.checkClass(&classes[i], cfg); ok {
			sound = append(sound, c)
		}
	}
	return sound
}

func (e Exam) checkClass(sc *storagev1.StorageClass, cfg config.Config) (c soundClass, ok bool) {
	check := "class " + sc.Name
	tell := func(status Status, detail, fix string) bool {
		return e.tell(status, check, strings.TrimPrefix(detail, check+": "), fix)
	}
	var err error
	if c.Class, err = storageclass.Parse(sc); err != nil {
		return c, tell(Failed, err.Error(), remakeClass)
	}
	for _, warning := range c.Warnings {
		tell(Warning, warning, remakeClass)
	}
	if c.storage, err = cfg.Storage(sc.Name); err != nil {
		return c, tell(Failed, err.Error(), e.Install.HowToEditConfig())
	}
	if _, _, err := c.Admit(&corev1.PersistentVolumeClaim{}, c.shared()); err != nil {
		return c, tell(Failed, err.Error(), "kubectl edit storageclass "+sc.Name)
	}
	switch {
	case c.NodePath != "" && !c.shared() && !slices.Contains(cfg.BasePaths(), path.Clean(c.NodePath)):
		return c, tell(Failed, fmt.Sprintf("nodePath %s is not among the configured paths", c.NodePath), e.Install.HowToEditConfig())
	case c.EnforceSize && !e.Install.AllowQuotas:
		return c, tell(Failed, "enforceSize needs a permission that helpers are not given",
			e.Install.HowToSet("allowQuotas=true", "set ALLOW_QUOTAS=true on the controller"))
	case c.RecreateOnNodeLoss && !e.Install.Flags.AllowRecreate:
		tell(Warning, "onNodeLoss: recreate has no effect",
			e.Install.HowToSet("allowRecreate=true", "set ALLOW_RECREATE=true on the controller, and grant the permissions that it then needs"))
	}
	return c, tell(OK, "its parameters are valid", "")
}

func (c soundClass) shared() bool { return c.storage.SharedFileSystemPath != "" }

// basesOn returns where the class would put a volume of this node.
func (c soundClass) basesOn(node *corev1.Node) []string {
	switch bases := c.storage.PathsFor(node.Name, node.Labels); {
	case !c.Allows(node.Labels):
		return nil
	case c.shared():
		return []string{c.storage.SharedFileSystemPath}
	case c.NodePath != "":
		return slices.DeleteFunc(slices.Clone(bases), func(base string) bool { return base != path.Clean(c.NodePath) })
	default:
		return bases
	}
}

// whyNoTrial says why a trial volume of this class would be unsafe or pointless, or returns "".
func (c soundClass) whyNoTrial(namespace string) string {
	if c.Shareable {
		return "with allowUnsafePathPattern a trial could land in a directory that holds data"
	}
	subject := storageclass.Subject{PVName: "pvc-trial", PVC: metav1.ObjectMeta{Namespace: namespace, Name: trialPrefix + "claim"}}
	_, err := subject.Directory(c.PathPattern, false)
	if err == nil {
		_, err = subject.Owner(c.Class)
	}
	if err != nil {
		return "a claim without labels or annotations would be refused: " + err.Error()
	}
	return ""
}
