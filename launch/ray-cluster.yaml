# Machines of your own as a Ray cluster, for `ray up`. Fill in the addresses, the user and the image.
# Every machine mounts /shared, which holds the data and the sweep folders, and has the same token in ~/.ray/auth_token.
cluster_name: crisp-sweeper

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]

auth:
  ssh_user: USER

docker:
  image: crisp-sweeper
  container_name: crisp-sweeper
  pull_before_run: false
  run_options:
    - --volume /shared:/shared
    - --volume $HOME/.ray/auth_token:/run/ray-token:ro
    - --env RAY_AUTH_MODE=token
    - --env RAY_AUTH_TOKEN_PATH=/run/ray-token

min_workers: 1
max_workers: 1

head_start_ray_commands:
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379
