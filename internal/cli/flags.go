package cli

import (
	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/admin/orphans"
)

// claimFlags defines the flags that outrank what a metadata file, or an export, says of the claim to be made.
func claimFlags(cmd *cobra.Command, o *binding.Overrides, defaultPolicy string) {
	flags := cmd.Flags()
	flags.StringVar(&o.Class, "class", "", "the claim's StorageClass (default: as recorded)")
	flags.StringVar(&o.Size, "size", "", "its size (default: as recorded)")
	flags.StringVar(&o.AccessModes, "access-mode", "", "its access modes, separated by commas (default: as recorded, or ReadWriteOnce)")
	flags.StringVar(&o.VolumeType, "volume-type", "", "local or hostPath (default: as recorded, or the class's)")
	flags.StringVar(&o.Policy, "reclaim-policy", defaultPolicy, "the PV's: Retain, Delete or "+binding.PolicyRecorded)
}

// scopeFlags defines the flags that say where to look for orphans.
func scopeFlags(cmd *cobra.Command, where *orphans.Scope, nodeUsage string) {
	cmd.Flags().StringVar(&where.Node, "node", "", nodeUsage)
	cmd.Flags().StringArrayVar(&where.Bases, "base", nil, "also look in this base path, which has left the config")
	cmd.Flags().BoolVar(&where.Shared, "shared", false, "that base path is on a shared filesystem")
	cmd.MarkFlagsMutuallyExclusive("node", "shared")
}

// selectionFlags defines the flags that choose claims in place of their names. verb is what the command does to them.
func selectionFlags(cmd *cobra.Command, selection *admin.Selection, verb string) {
	cmd.Flags().StringVarP(&selection.Selector, "selector", "l", "", verb+" the claims that have these labels")
	cmd.Flags().BoolVar(&selection.All, "all", false, verb+" every claim of the namespace")
	cmd.MarkFlagsMutuallyExclusive("selector", "all")
}

func fileFlag(cmd *cobra.Command, file *string, usage string) {
	cmd.Flags().StringVarP(file, "file", "f", "", usage)
	_ = cmd.MarkFlagRequired("file") // It fails only for a flag that cmd lacks.
}
