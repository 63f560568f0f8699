# A pod with 8 GiB and 30% of one card.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: train
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpuslice
            capacity:
              requests: {memory: 8Gi, compute: 30}
---
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: train}
  containers:
    - name: main
      image: pytorch/pytorch
      command: [python, -c, "import torch; print(torch.cuda.mem_get_info())"]
      resources:
        claims: [{name: gpu}]
