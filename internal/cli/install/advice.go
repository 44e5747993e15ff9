package install

import "fmt"

// helm returns how the install's chart values are changed, or "" if it came by no chart.
func (in Install) helm() string {
	if in.Deployment == nil || in.Deployment.Labels["app.kubernetes.io/managed-by"] != "Helm" {
		return ""
	}
	release, namespace := in.Deployment.Annotations["meta.helm.sh/release-name"], in.Deployment.Annotations["meta.helm.sh/release-namespace"]
	if release == "" {
		// `helm template` rendered it, as it does for Argo CD.
		return "apply the chart again"
	}
	return fmt.Sprintf("run `helm upgrade` for release %s in namespace %s", release, namespace)
}

// HowToEditConfig says how to change the config so that the change lasts. A chart would undo an edit of its ConfigMap.
func (in Install) HowToEditConfig() string {
	if how := in.helm(); how != "" {
		return "change the chart's values, and " + how
	}
	return fmt.Sprintf("kubectl -n %s edit configmap %s", in.Namespace, in.Source.ConfigMapName)
}

// HowToSet says how to make a change that a chart has a value for, such as "allowQuotas=true". byHand is the way without a chart.
func (in Install) HowToSet(value, byHand string) string {
	if how := in.helm(); how != "" {
		return "set the chart value " + value + ", and " + how
	}
	return byHand
}
