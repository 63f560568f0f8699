{{- define "gpuslice.mode" -}}
{{- $mode := .Values.mode | toString | trim | lower -}}
{{- if not (has $mode (list "dra" "device-plugin")) -}}
{{- fail (printf "mode %q is neither dra nor device-plugin" $mode) -}}
{{- end -}}
{{- $mode -}}
{{- end -}}

{{- define "gpuslice.vendor" -}}
{{- $vendor := .Values.vendor | toString | trim | lower -}}
{{- if not (has $vendor (list "cuda" "hip" "cann")) -}}
{{- fail (printf "vendor %q is none of cuda, hip and cann" $vendor) -}}
{{- end -}}
{{- $vendor -}}
{{- end -}}

{{/* The node's folders that the agent gets. The runtime reads paths that the agent writes, so most keep theirs. */}}
{{- define "gpuslice.folders" -}}
folders:
  - {host: {{ quote .Values.stateDir }}, create: true}
  {{- range .Values.cdiDirs }}
  - {host: {{ quote . }}, create: true, readOnly: {{ ne . (last $.Values.cdiDirs) }}}
  {{- end }}
  {{- if eq (include "gpuslice.mode" .) "dra" }}
  - {host: {{ print .Values.kubeletDir "/plugins_registry" | quote }}, path: /var/lib/kubelet/plugins_registry}
  {{- else }}
  {{- /* Kubelet keeps this one here, whatever its root folder. */}}
  - {host: /var/lib/kubelet/device-plugins}
  - {host: {{ print .Values.kubeletDir "/pod-resources" | quote }}, path: /var/lib/kubelet/pod-resources, readOnly: true}
  {{- end }}
  {{- if and (eq (include "gpuslice.vendor" .) "cann") (not .Values.simulate) }}
  - {host: /usr/local/Ascend/driver, readOnly: true}
  {{- end }}
{{- end -}}
