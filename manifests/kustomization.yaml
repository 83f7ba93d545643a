# kubectl apply -k manifests
# `ark install` applies these same files. Add a storage location afterwards: see examples/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - namespace.yaml
  - rbac.yaml
  # Before Kubernetes 1.30, leave this one out:
  - tenants.yaml
  - deployment.yaml
  # On OpenShift, add:
  # - openshift/scc.yaml
# Jobs run the controller's own image, so this one setting covers them too.
images:
  - name: localhost/ark
    newTag: dev
