# `crisp-sweep launch --on kuberay` fills in each "@name" from the spec's `kuberay` section.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: "@name"
  namespace: "@namespace"
spec:
  entrypoint: "@entrypoint"
  # In this mode only one shell reads the entrypoint, so its quoting holds.
  submissionMode: HTTPMode
  # A retry gets a new cluster, and the same command resumes the sweep there.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "@ray_version"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: ray-head
              image: "@image"
              env: "@head_env"
              resources:
                requests: {cpu: "2", memory: 16Gi}
                limits: {cpu: "2", memory: 16Gi}
              volumeMounts:
                - {name: shared, mountPath: "@mount_path"}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: "@volume_claim"}
    workerGroupSpecs:
      - groupName: packs
        replicas: "@workers"
        minReplicas: "@workers"
        maxReplicas: "@workers"
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: "@image"
                resources:
                  requests: "@resources"
                  limits: "@resources"
                volumeMounts:
                  - {name: shared, mountPath: "@mount_path"}
            volumes:
              - name: shared
                persistentVolumeClaim: {claimName: "@volume_claim"}
