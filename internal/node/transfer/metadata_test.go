//go:build linux

package transfer

import (
	"os"
	"testing"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// An NFS server that squashes root treats the helper as this user.
func TestOwnerThatCannotBeSetNamesRootSquash(t *testing.T) {
	tt.Unprivileged(t, func(t *testing.T) {
		dir, err := os.Open(t.TempDir())
		tt.Must(t, err)
		defer dir.Close()
		tt.WantError(t, metadata{}.set(int(dir.Fd()), false), "owner to 0:0", "no_root_squash")
	})
}

func TestOnlyOneFormOfAnNFSFilesACLIsCopied(t *testing.T) {
	for name, want := range map[string]bool{
		"system.nfs4_acl": true, "system.nfs4_dacl": false, "system.nfs4_sacl": false,
		"system.posix_acl_access": true, "user.nfs4_note": true, "security.selinux": false,
	} {
		if copied(name) != want {
			t.Errorf("%s is copied: %v", name, !want)
		}
	}
}
