apiVersion: v2
name: gpuslice
description: Shares each GPU of a node between pods, with a memory quota and a share of its time
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
