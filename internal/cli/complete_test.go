package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// newCompletionCluster has one of each thing that a shell can offer. The claim shop/data is bound, and shop/db has been archived.
func newCompletionCluster(t *testing.T) *fakeCluster {
	c := newSnapshotCluster(t, takenSnapshot("nightly"))
	archive := testPV("archive-"+oldPV, "n1", archiveDir, released, retain)
	archive.Spec.ClaimRef.Name = "db"
	c.add(archive, testPV("archive-odd", "n1", ".archive/two\nlines", released, retain),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}},
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "pending"}},
		&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "pg"}})
	return c
}

// offers returns what a shell gets for the word that begins with typed, after a line.
func (c *fakeCluster) offers(line, typed string) []string {
	c.t.Helper()
	// A command line in these tests cannot have an empty word, and it is the shell that compares the beginnings.
	if typed == "" {
		typed = "x"
	}
	values, _, _ := strings.Cut("\n"+c.want(false, cobra.ShellCompRequestCmd+" "+line+" "+typed), "\n:")
	return slices.DeleteFunc(strings.Split(values, "\n"), func(value string) bool { return value == "" })
}

// eachCommand also visits subcommands, with the words that call them.
func eachCommand(commands []*cobra.Command, visit func(line string, cmd *cobra.Command)) {
	for _, cmd := range commands {
		visit(cmd.CommandPath(), cmd)
		eachCommand(cmd.Commands(), visit)
	}
}

func TestEveryCommandThatTakesArgumentsCompletesThem(t *testing.T) {
	c := newCompletionCluster(t)
	eachCommand((&connection{}).commands(), func(line string, cmd *cobra.Command) {
		takesArguments := cmd.Runnable() && (cmd.ValidateArgs([]string{"a"}) == nil || cmd.ValidateArgs([]string{"a", "b"}) == nil)
		values := slices.DeleteFunc(c.offers(line, ""), func(value string) bool { return strings.HasPrefix(value, "-") })
		if takesArguments && len(values) == 0 {
			t.Errorf("%s takes arguments, and a shell is offered none", line)
		}
		if usage, _, _ := strings.Cut(cmd.Use, " --"); strings.Contains(usage, "CLAIM") && slices.Contains(values, "/base/"+archiveDir) {
			t.Errorf("%s takes a claim, and a shell is offered paths", line)
		}
	})
}

func TestOnlyAFlagThatNamesALocalFileOffersFiles(t *testing.T) {
	eachCommand((&connection{}).commands(), func(line string, cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			_, completed := cmd.GetFlagCompletionFunc(flag.Name)
			if flag.NoOptDefVal == "" && completed == slices.Contains(fileFlags, flag.Name) {
				t.Errorf("%s --%s: has a completion of ours: %t", line, flag.Name, completed)
			}
		})
	})
}

func TestWhatAShellIsOffered(t *testing.T) {
	c := newCompletionCluster(t)
	for _, test := range []struct{ line, typed, want string }{
		{"copies", "", "archive-odd data db"},
		{"copies data", "", ""},
		{"purge db", "", "archive-odd data"},
		{"purge -n other", "", ""},
		{"undelete", "", "archive-odd db"},
		{"promote --node n1", "", "data"},
		{"move data", "", ""},
		{"evacuate", "", "n1 n2"},
		{"evacuate n1", "", ""},
		{"snapshot", "", "data statefulset/pg"},
		{"rollback --undo", "sts/", "sts/pg"},
		{"export -f out.tar", "pvc/", "pvc/data"},
		{"orphans remove", "", "/base/" + archiveDir},
		{"move data --to-node", "", "auto n1 n2"},
		{"move data --to-path", "", "/base"},
		{"promote data --node", "", "n1 n2"},
		{"promote data --path", "", "/base /base/" + archiveDir},
		{"undelete db --archive", "", "/base/" + archiveDir},
		{"rollback data --to", "", "nightly"},
		{"rollback data -n other --to", "", ""},
		{"export --snapshot", "", "nightly"},
		{"export --path", "", ""},
		{"snapshot data --snapshot-class", "", "snapshots"},
		{"snapshots -n", "", "shop"},
		{"snapshots -o", "", "wide json yaml"},
		{"purge --older-than", "", "1h 1d 7d 30d"},
		{"restore --reclaim-policy", "", "Retain Delete recorded"},
		{"backups restore", "", "data statefulset/pg"},
		{"backups restore data --to-namespace", "", "shop"},
		{"backups get", "", "data"},
		{"backups get data", "", ""},
		{"doctor --class", "", "local-path"},
		{"doctor --context", "", "other shop"},
		{"doctor --provisioner-name", "", testProvisioner},
	} {
		if got := strings.Join(c.offers(test.line, test.typed), " "); got != test.want {
			t.Errorf("%s %s: got %q, want %q", test.line, test.typed, got, test.want)
		}
	}
}
