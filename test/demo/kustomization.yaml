resources: [../../deploy]
components: [../../deploy/standby]
