apiVersion: v1
kind: Namespace
metadata:
  name: heptio-ark
  labels:
    app.kubernetes.io/name: ark
    # Volume movers mount a hostPath as root. Every other pod here meets the `restricted` level.
    pod-security.kubernetes.io/enforce: privileged
