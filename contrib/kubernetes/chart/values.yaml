# The image that you have built from the Containerfile.
image: ""
imagePullSecrets: []

# dra, or device-plugin for a cluster without DRAConsumableCapacity.
mode: dra
# For device-plugin: the number of equal slices of each card.
slices: 4

# cuda, hip or cann.
vendor: cuda
# Simulated cards of that vendor, to try a cluster with no hardware.
simulate: false
# For cuda: the class of NVIDIA's runtime, which gives the agent NVML. Leave it empty if that is the default runtime.
runtimeClassName: ""

# The agent runs on the nodes with this label, and fails on one with no card.
nodeSelector:
  gpuslice: "on"
tolerations: []

metricsPort: 9477
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
# Takes the place of the default, which is no privileges for cuda and a privileged container for the others.
securityContext: {}

# Folders of the node.
kubeletDir: /var/lib/kubelet
stateDir: /var/lib/gpuslice
# The vendor's specs are read from all. Ours are written to the last.
cdiDirs: [/etc/cdi, /var/run/cdi]
