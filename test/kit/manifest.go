package kit

import (
	"errors"
	"io"
	"os"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
)

// The names in the shipped manifest.
const (
	shippedNamespace   = "local-path-storage"
	shippedProvisioner = "rancher.io/local-path"
	shippedClass       = "local-path"
	shippedBase        = "/opt/local-path-provisioner"
)

// Read returns the text of a file in the repository.
func (e *Env) Read(file string) string {
	e.T.Helper()
	content, err := os.ReadFile(Path(file))
	e.Must(err)
	return string(content)
}

// Localize swaps the shipped namespace, provisioner name, base path and image in a text for the test's own.
func (e *Env) Localize(text string) string {
	return strings.NewReplacer(
		shippedNamespace, e.System, shippedProvisioner, e.Provisioner, shippedBase, e.Base, shippedImage, Image(),
	).Replace(text)
}

// Decode turns YAML documents into typed objects.
func (e *Env) Decode(text string) []runtime.Object {
	e.T.Helper()
	var objects []runtime.Object
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var document runtime.RawExtension
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		e.Must(err)
		if len(document.Raw) > 0 {
			object, _, err := scheme.Codecs.UniversalDeserializer().Decode(document.Raw, nil, nil)
			e.Must(err)
			objects = append(objects, object)
		}
	}
}

// Apply creates or updates objects of built-in kinds and of the snapshot API. Those that live in a namespace must name it.
func (e *Env) Apply(objects ...runtime.Object) {
	e.T.Helper()
	for _, object := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		e.Must(err)
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		e.Must(err)
		generic := &unstructured.Unstructured{Object: fields}
		generic.SetGroupVersionKind(kinds[0])
		resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
		_, err = cluster.dynamic.Resource(resource).Namespace(generic.GetNamespace()).
			Apply(e.Ctx, generic.GetName(), generic, metav1.ApplyOptions{FieldManager: "e2e", Force: true})
		e.Must(err)
	}
}

// ownRBAC renames a cluster role or its binding, so that installs do not share them.
func (e *Env) ownRBAC(object runtime.Object) {
	switch object := object.(type) {
	case *rbacv1.ClusterRole:
		object.Name += "-" + e.Name
	case *rbacv1.ClusterRoleBinding:
		object.Name += "-" + e.Name
		object.RoleRef.Name += "-" + e.Name
	}
}
