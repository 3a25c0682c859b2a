# A KubeRay job whose GPU workers scale from zero: kubectl apply -f configs/rayjob.yaml
# It needs KubeRay 1.6 or later, which gives every pod the token that Ray asks for.
# Set the image (see Dockerfile) and the bucket, and put AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the secret.
# Only the head needs them: it writes for workers that cannot reach the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: farm
spec:
  entrypoint: >-
    farm run /job/workloads/models/*.txt --config /job/configs/cluster.toml
    --results s3://BUCKET/farm --name models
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
              image: REGISTRY/farm
              envFrom:
                - secretRef:
                    name: farm-storage
              resources:
                limits: {cpu: 4, memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        labels:
          farm/kind: h100
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: REGISTRY/farm
                resources:
                  limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}
