apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [sampler.yaml]

patches:
  - target: {kind: StatefulSet, name: collector}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --config=/etc/collector/balancer.yaml
