{{- if eq (include "gpuslice.mode" .) "dra" }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpuslice
spec:
  selectors:
    - cel: {expression: device.driver == "gpuslice"}
{{- end }}
