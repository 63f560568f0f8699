# With mode=device-plugin: a pod with one of a card's equal slices.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: pytorch/pytorch
      command: [python, -c, "import torch; print(torch.cuda.mem_get_info())"]
      resources:
        limits: {gpuslice/slice: 1}
