apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: disa
resources: [worker.yaml, learner.yaml, monitor.yaml] # and sink.yaml, if ad servers read Redis
images:
  - name: disa-streams
    newName: disa-streams # where you pushed it
    newTag: 0.2.0
configMapGenerator:
  - name: disa-settings
    envs: [settings.env]
