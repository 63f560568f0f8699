# Two containers with slices of their own. The second has no share, and uses the time that others leave.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: serve
spec:
  spec:
    devices:
      requests:
        - name: large
          exactly:
            deviceClassName: gpuslice
            capacity:
              requests: {memory: 6Gi, compute: 50}
        - name: small
          exactly:
            deviceClassName: gpuslice
            capacity:
              requests: {memory: 1536Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: serve
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: serve}
  containers:
    - name: model
      image: pytorch/pytorch
      command: [python, -c, "import torch; print(torch.cuda.mem_get_info())"]
      resources:
        claims: [{name: gpu, request: large}]
    - name: embeddings
      image: pytorch/pytorch
      command: [python, -c, "import torch; print(torch.cuda.mem_get_info())"]
      resources:
        claims: [{name: gpu, request: small}]
