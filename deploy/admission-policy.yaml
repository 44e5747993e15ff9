# Made by deploy/generate from the chart. To change it for good, change the chart.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: local-path-provisioner
  labels:
    app: local-path-provisioner
spec:
  # A pod so large that judging it exceeds the evaluation budget is let through.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: has-claims
      expression: object.spec.?volumes.orValue([]).exists(v, has(v.persistentVolumeClaim) || has(v.ephemeral))
  variables:
    - name: containers
      expression: (object.spec.containers + object.spec.?initContainers.orValue([])).filter(c, has(c.volumeMounts))
    - name: entries
      expression: object.spec.volumes.filter(v, has(v.persistentVolumeClaim))
    - name: claims
      expression: variables.entries.map(v, v.persistentVolumeClaim.claimName)
    - name: listedTwice
      expression: variables.claims.filter(c, variables.claims.indexOf(c) != variables.claims.lastIndexOf(c))
    # The kubelet passes over an entry that no container mounts.
    - name: mounted
      expression: >-
        variables.entries.filter(v, v.persistentVolumeClaim.claimName in variables.listedTwice &&
          variables.containers.exists(c, c.volumeMounts.exists(m, m.name == v.name))
        ).map(v, v.persistentVolumeClaim.claimName)
    - name: mountedTwice
      expression: variables.mounted.filter(c, variables.mounted.indexOf(c) != variables.mounted.lastIndexOf(c))
    # A message file counts as under a mount unless a deeper mount holds it.
    - name: leaking
      expression: >-
        variables.containers.filter(c,
          c.volumeMounts.exists(m, m.?mountPropagation.orValue('') == 'Bidirectional') &&
          !('..' in c.terminationMessagePath.split('/')) &&
          [c.volumeMounts.filter(m, ('/' + c.terminationMessagePath.split('/').filter(s, s != '' && s != '.').map(s, s + '/').join()).startsWith(
            ('/' + m.mountPath.split('/').filter(s, s != '' && s != '.').map(s, s + '/').join())))
          ].exists(above, above.exists(m,
            m.?mountPropagation.orValue('') == 'Bidirectional' &&
            object.spec.volumes.exists(v, v.name == m.name && (has(v.persistentVolumeClaim) || has(v.ephemeral))) &&
            above.all(other, size(('/' + other.mountPath.split('/').filter(s, s != '' && s != '.').map(s, s + '/').join())) <=
              size(('/' + m.mountPath.split('/').filter(s, s != '' && s != '.').map(s, s + '/').join())))))
        ).map(c, c.name)
  validations:
    - expression: size(variables.mountedTwice) == 0
      messageExpression: >-
        'claim ' + variables.mountedTwice[0] + ' is listed twice in spec.volumes, so the pod would never start; list it once and mount that volume twice'
    - expression: size(variables.leaking) == 0
      messageExpression: >-
        'container ' + variables.leaking[0] + ' has terminationMessagePath under a Bidirectional mount of a claim, which leaks a mount on the node; move terminationMessagePath elsewhere'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: local-path-provisioner
  labels:
    app: local-path-provisioner
spec:
  policyName: local-path-provisioner
  validationActions: [Deny]
