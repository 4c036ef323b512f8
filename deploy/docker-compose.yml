# A resource manager and three nodes. docs/docker.md has the rest.
#
#   docker compose up -d
#   heddle --config credentials/admin.toml run -- hostname

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  target: ${PROGRAMS:-compiled}
  args: [BASE_IMAGE, RUST_IMAGE]

services:
  rm:
    build: *build
    command: [heddle-rm]
    environment:
      HEDDLE_DATA_DIR: /var/lib/heddle-rm
      HEDDLE_ADVERTISE: rm:7410
      HEDDLE_JOIN_FILE: /run/heddle-join/join.toml
      HEDDLE_CLIENT_FILE: /run/heddle-credentials/admin.toml
      HEDDLE_CLIENT_ADDRESS: ${RM_ADDRESS:-127.0.0.1:7410}
      HEDDLE_HTTP: 0.0.0.0:7480
      HEDDLE_HTTP_URL: https://${HTTP_ADDRESS:-127.0.0.1:7480}
    ports:
      - ${RM_ADDRESS:-127.0.0.1:7410}:7410
      - ${HTTP_ADDRESS:-127.0.0.1:7480}:7480
    volumes:
      - rm:/var/lib/heddle-rm
      - join:/run/heddle-join
      - ./credentials:/run/heddle-credentials
    healthcheck:
      test: heddle --config /var/lib/heddle-rm/admin.toml managers --check 127.0.0.1:7410
      interval: 5s
      start_period: 1m
    restart: unless-stopped
    read_only: true
    security_opt: ["no-new-privileges:true"]
    cap_drop: [ALL]
    # To write in your ./credentials, and to make the file yours.
    cap_add: [CHOWN, DAC_OVERRIDE]

  node:
    build: *build
    command: [compose-node]
    deploy:
      replicas: ${NODES:-3}
    environment:
      HEDDLE_JOIN: /run/heddle-join/join.toml
      HEDDLE_CPUS: ${NODE_CPUS:-2}
      HEDDLE_MEMORY: ${NODE_MEMORY:-2GiB}
      # A rootless engine has only 65,536 uids.
      HEDDLE_FIRST_UID: "60600"
    volumes:
      - nodes:/var/lib/heddle-nodes
      - join:/run/heddle-join:ro
    healthcheck:
      # Its port is open, and it can reach a resource manager that leads.
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/7411 && heddle --config $$HEDDLE_JOIN managers"]
      interval: 5s
      start_period: 1m
    # Longer than a task's own, which is 10s by default.
    stop_grace_period: 30s
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]
    cap_drop: [ALL]
    # Tasks run under other accounts, and get none of these.
    cap_add:
      - SETUID # to start them
      - SETGID
      - KILL # to stop and freeze them
      - SYS_PTRACE # to measure their memory, counting shared pages once
      - CHOWN # to make, copy and delete their folders
      - DAC_OVERRIDE
      - FOWNER
      - FSETID

volumes:
  rm:
  join:
  nodes:
