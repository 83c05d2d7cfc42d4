# Edit config.yaml and the image, then: kubectl apply -k deploy/kubernetes/base
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [stream-explainer.yaml]
images:
  - {name: stream-explainer, newName: registry.example.org/stream-explainer, newTag: 0.1.0}
configMapGenerator: # a changed config gets a new name, which restarts the pods
  - {name: stream-explainer, files: [config.yaml]}
