apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-explainer
  labels: &labels {app.kubernetes.io/name: stream-explainer}
spec:
  replicas: 2 # one active and one standby
  selector: {matchLabels: *labels}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: stream-explainer
          image: stream-explainer
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 36
          livenessProbe: # succeeds even while the broker is down
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            periodSeconds: 20
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 6Gi} # above limits.buffer_mib
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/stream-explainer, readOnly: true}
            - {name: model, mountPath: /var/lib/stream-explainer, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/stream-explainer, readOnly: true}
            - {name: kernels, mountPath: /var/cache/stream-explainer}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: stream-explainer}}
        - {name: model, persistentVolumeClaim: {claimName: stream-explainer-model, readOnly: true}}
        - {name: secrets, secret: {secretName: stream-explainer, optional: true}}
        - {name: kernels, emptyDir: {sizeLimit: 256Mi}}
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
---
# A model can be larger than a ConfigMap's 1 MiB, and the daemon reloads a file that is replaced.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stream-explainer-model
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-explainer
  labels: &labels {app.kubernetes.io/name: stream-explainer}
spec:
  selector: *labels
  publishNotReadyAddresses: true # the incident page must stay reachable while the broker is down
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-explainer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stream-explainer}
