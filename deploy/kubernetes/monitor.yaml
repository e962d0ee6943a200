# The spend guard, with the live page.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: disa-monitor
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: monitor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: monitor}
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
        - name: monitor
          image: disa-streams
          args: [dashboard, --http-port, "9464"]
          envFrom:
            - configMapRef: {name: disa-settings}
          env:
            - name: DISA_SASL_USERNAME
              valueFrom:
                secretKeyRef: {name: disa-monitor, key: username}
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
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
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
          secret: {secretName: disa-monitor, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: disa-monitor
spec:
  selector: {app.kubernetes.io/name: disa, app.kubernetes.io/component: monitor}
  ports:
    - {name: http, port: 9464, targetPort: http}
