apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: disa-worker
spec:
  replicas: 2
  serviceName: disa-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: worker}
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
        - name: worker
          image: disa-streams
          args: [worker, --data-dir, /data, --http-port, "9464"]
          envFrom:
            - configMapRef: {name: disa-settings}
          env:
            - name: DISA_SASL_USERNAME
              valueFrom:
                secretKeyRef: {name: disa-worker, key: username}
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
            requests: {cpu: "1", memory: 1Gi}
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
        - {name: tmp, emptyDir: {}}
        - name: kafka
          secret: {secretName: disa-worker, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: disa-worker
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: disa, app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: disa-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: disa, app.kubernetes.io/component: worker}
