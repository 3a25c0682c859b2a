# A KubeRay job whose GPU workers scale from zero.
# Start it with: kubectl create -f rayjob.yaml
# It needs KubeRay 1.6 or later, which gives every pod the token that Ray asks for. Before you start it:
#  - Set IMAGE (see Dockerfile) to a tag that does not move, since a run cannot be resumed by another build of farm.
#  - Set BUCKET and REGION, and put AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the secret farm-storage.
#    Only the head needs them: it writes for workers that cannot reach the bucket.
#  - Make the PersistentVolumeClaim farm-cache, which keeps compiled kernels from job to job.
# Not tried: this file fits the RayJob schema of KubeRay 1.6 and 1.7, but it has never run on Kubernetes.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: farm-models-
spec:
  # The run takes the job's name, so a new job measures again and a restarted one continues. KubeRay names each
  # try's cluster JOB-XXXXX. Only the head knows that name, so `sh -c` leaves it to the head to expand.
  entrypoint: >-
    sh -c 'exec farm run /job/workloads/models/*.txt --config /job/configs/cluster.toml
    --results "s3://BUCKET/farm?region=REGION" --name "${RAY_CLUSTER_NAME%-*}"'
  # A job whose head is lost starts again on a new cluster. KubeRay also restarts a job in which a case failed;
  # that try finds the run finished, and fails again.
  backoffLimit: 2
  # A try that takes longer ends the job, and frees its GPUs.
  activeDeadlineSeconds: 14400
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: IMAGE
              env:
                - {name: XDG_CACHE_HOME, value: /cache}
              envFrom:
                - secretRef:
                    name: farm-storage
              resources:
                limits: {cpu: 4, memory: 8Gi}
              volumeMounts:
                - {name: cache, mountPath: /cache}
          volumes:
            - name: cache
              persistentVolumeClaim:
                claimName: farm-cache
    workerGroupSpecs:
      - groupName: h100
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        labels:
          farm/kind: h100
        rayStartParams: {}
        template:
          spec:
            # farm believes the label above, so the pod must get that GPU and no other. NVIDIA's GPU Operator sets
            # this label. On GKE, use `cloud.google.com/gke-accelerator: nvidia-h100-80gb`.
            nodeSelector:
              nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: IMAGE
                env:
                  - {name: FARM_CORE_LOCKS, value: /core-locks}
                resources:
                  limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}
                volumeMounts:
                  - {name: core-locks, mountPath: /core-locks}
            # Each pod sees all cores of its host. The pods agree in this folder on who takes which, or else they
            # would all pin to the same ones. With the kubelet's static CPU policy, you can remove it.
            volumes:
              - name: core-locks
                hostPath: {path: /run/farm-core-locks, type: DirectoryOrCreate}
