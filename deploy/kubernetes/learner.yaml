apiVersion: apps/v1
kind: Deployment
metadata:
  name: disa-learner
spec:
  # One at a time: a second learner would fence the first. Its state is all in Kafka.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: learner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: learner}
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
        - name: learner
          image: disa-streams
          args: [learner, --data-dir, /data, --http-port, "9464"]
          envFrom:
            - configMapRef: {name: disa-settings}
          env:
            - name: DISA_SASL_USERNAME
              valueFrom:
                secretKeyRef: {name: disa-learner, key: username}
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
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /etc/disa/kafka, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: kafka
          secret: {secretName: disa-learner, defaultMode: 0440}
