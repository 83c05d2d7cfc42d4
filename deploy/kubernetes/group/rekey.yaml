apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-explainer-rekey
  labels: &labels {app.kubernetes.io/name: stream-explainer-rekey}
spec:
  replicas: 2
  selector: {matchLabels: *labels}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: rekey
          image: stream-explainer
          args: [rekey, -c, /etc/stream-explainer/config.yaml]
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe: {httpGet: {path: /healthz, port: http}, initialDelaySeconds: 60, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/stream-explainer}
            - {name: config, mountPath: /etc/stream-explainer, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/stream-explainer, readOnly: true}
            - {name: model, mountPath: /var/lib/stream-explainer, readOnly: true} # a model, if any, names the topics
      volumes:
        - {name: kernels, emptyDir: {sizeLimit: 256Mi}}
        - {name: config, configMap: {name: stream-explainer}}
        - {name: secrets, secret: {secretName: stream-explainer, optional: true}}
        - {name: model, persistentVolumeClaim: {claimName: stream-explainer-model, readOnly: true}}
