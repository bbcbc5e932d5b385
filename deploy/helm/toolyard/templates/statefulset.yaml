{{- $secret := required "set existingSecret to a Secret with the keys that values.yaml lists" .Values.existingSecret }}
{{- $image := required "set image.repository to where you pushed the image" .Values.image.repository }}
# A StatefulSet only so that a pod gets its journal back. The replicas are alike, and start in any order.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "toolyard.name" . }}
  labels:
    {{- include "toolyard.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "toolyard.name" . }}-pods
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "toolyard.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolyard.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "toolyard.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The last 20 s are for stopping the servers and shipping the journal.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.noticeSeconds .Values.shutdown.drainSeconds 20 }}
      # Neither is needed, and a stdio server could read the token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "toolyard.selector" . | nindent 14 }}
      {{- range $field := list "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: toolyard
          image: {{ printf "%s:%s" $image (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/toolyard/toolyard.yaml]
          ports:
            - {name: http, containerPort: 4000}
          envFrom:
            - secretRef: {name: {{ quote $secret }}}
          env:
            # Named, so that a pod without one fails to start rather than make a key or a database of its own.
            {{- range list "TOOLYARD_MASTER_KEY" "TOOLYARD_SECRET_KEY" "TOOLYARD_DATABASE_URL" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}
            {{- end }}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: TOOLYARD_LISTEN
              value: {{ ternary "[::]:4000" "0.0.0.0:4000" .Values.ipv6 | quote }}
            - name: TOOLYARD_ADVERTISE_URL
              value: {{ ternary "http://[$(POD_IP)]:4000" "http://$(POD_IP):4000" .Values.ipv6 | quote }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          startupProbe:
            httpGet: {path: /health/liveness, port: http}
            timeoutSeconds: 3
            periodSeconds: 1
            failureThreshold: 120
          # It asks nothing of the database: a pod that restarted during an outage could not start.
          livenessProbe:
            httpGet: {path: /health/liveness, port: http}
            timeoutSeconds: 3
            periodSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/readiness, port: http}
            timeoutSeconds: 3
            periodSeconds: 5
            failureThreshold: 2
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ int .Values.shutdown.noticeSeconds | quote }}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: journal, mountPath: /var/lib/toolyard}
            - {name: config, mountPath: /etc/toolyard, readOnly: true}
            - {name: home, mountPath: /home/toolyard}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "toolyard.name" . }}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.journal.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.journal.size }}}
