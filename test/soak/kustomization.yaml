resources: [../../deploy]
components: [../../deploy/standby, ../../deploy/snapshots]
