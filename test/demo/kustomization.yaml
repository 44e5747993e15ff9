resources: [../../deploy]
components: [../../deploy/move]
