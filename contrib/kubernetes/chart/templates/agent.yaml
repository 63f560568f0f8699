{{- $mode := include "gpuslice.mode" . }}
{{- $vendor := include "gpuslice.vendor" . }}
{{- $folders := (include "gpuslice.folders" . | fromYaml).folders }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gpuslice
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  template:
    metadata:
      labels: *labels
    spec:
      {{- if eq $mode "dra" }}
      serviceAccountName: {{ .Release.Name }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      priorityClassName: system-node-critical
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: agent
          image: {{ required "give the image that you have built, with --set image=IMAGE" .Values.image | quote }}
          args:
            - kube
            - {{ $mode }}
            {{- if eq $mode "dra" }}
            - --node=$(NODE_NAME)
            {{- else }}
            - {{ print "--slices=" .Values.slices | quote }}
            {{- end }}
            - --listen=0.0.0.0:{{ .Values.metricsPort }}
            {{- range .Values.cdiDirs }}
            - {{ print "--cdi-dir=" . | quote }}
            {{- end }}
            {{- if .Values.simulate }}
            - --simulate={{ $vendor }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GPUSLICE_DIR, value: {{ quote .Values.stateDir }}}
            - {name: GPUSLICE_VENDOR, value: {{ $vendor }}}
            {{- if .Values.simulate }}
            {{- else if eq $vendor "cuda" }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- else if eq $vendor "cann" }}
            - name: LD_LIBRARY_PATH
              value: /usr/local/Ascend/driver/lib64/driver:/usr/local/Ascend/driver/lib64/common
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          resources: {{ toJson .Values.resources }}
          {{- if .Values.securityContext }}
          securityContext: {{ toJson .Values.securityContext }}
          {{- else if or .Values.simulate (eq $vendor "cuda") }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          {{- else }}
          # Nothing else gives it the device files of all cards.
          securityContext: {privileged: true}
          {{- end }}
          volumeMounts:
            {{- range $index, $folder := $folders }}
            - name: folder-{{ $index }}
              mountPath: {{ $folder.path | default $folder.host | quote }}
              readOnly: {{ $folder.readOnly | default false }}
            {{- end }}
      volumes:
        {{- range $index, $folder := $folders }}
        - name: folder-{{ $index }}
          hostPath: {path: {{ quote $folder.host }}, type: Directory{{ if $folder.create }}OrCreate{{ end }}}
        {{- end }}
