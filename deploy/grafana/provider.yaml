apiVersion: 1
providers:
  - name: disa
    type: file
    options:
      path: /etc/grafana/dashboards
