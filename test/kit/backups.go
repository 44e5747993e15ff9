package kit

// InstallWithDrills is Install with the shipped components for backups and their drill.
func (e *Env) InstallWithDrills(options ...Option) *Env {
	e.T.Helper()
	return e.installWith("deploy/backup, deploy/backup/drill", options)
}
