# Keeps the ad servers' Redis in step. Either of the two can do it all.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: disa-sink
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: sink}
  template:
    metadata:
      labels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: sink}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # Service links would add variables such as DISA_MONITOR_PORT, and an unknown one is an error.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sink
          image: disa-streams
          args: [sink, --http-port, "9464"]
          envFrom:
            - configMapRef: {name: disa-settings}
          env:
            - name: DISA_SASL_USERNAME
              valueFrom:
                secretKeyRef: {name: disa-sink, key: username}
            - {name: DISA_REDIS_URL, value: "rediss://sink@redis:6379"}
            - {name: DISA_REDIS_PASSWORD_FILE, value: /etc/disa/kafka/redis-password}
            - {name: DISA_REDIS_CA_FILE, value: /etc/disa/kafka/redis-ca.crt}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 24
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /etc/disa/kafka, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: kafka
          secret: {secretName: disa-sink, defaultMode: 0440}
