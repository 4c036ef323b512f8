# Three members of etcd, two resource managers and three nodes. docs/docker.md has the rest.
#
#   docker compose -f docker-compose.ha.yml up -d
#   heddle --config credentials/admin.toml run -- hostname

x-etcd: &etcd
  image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.21}
  environment:
    ETCD_DATA_DIR: /data/etcd
    ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
    ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
    ETCD_INITIAL_CLUSTER: etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380
    # A member that comes back then calls no needless election. It is the default from etcd 3.5.
    ETCD_PRE_VOTE: "true"
  networks: [etcd]
  healthcheck:
    test: [CMD, etcdctl, endpoint, health]
    interval: 5s
    start_period: 1m
  restart: unless-stopped
  read_only: true
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]

x-rm: &rm
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    target: ${PROGRAMS:-compiled}
    args: [BASE_IMAGE, RUST_IMAGE]
  environment:
    HEDDLE_ETCD: http://etcd1:2379,http://etcd2:2379,http://etcd3:2379
    HEDDLE_SHARED: /var/lib/heddle-shared
    HEDDLE_DATA_DIR: /var/lib/heddle-rm
    HEDDLE_JOIN_FILE: /run/heddle-join/join.toml
    HEDDLE_CLIENT_FILE: /run/heddle-credentials/admin.toml
    HEDDLE_CLIENT_ADDRESS: ${RM_ADDRESS:-127.0.0.1:7410},${RM2_ADDRESS:-127.0.0.1:7420}
    HEDDLE_HTTP: 0.0.0.0:7480
  networks: [default, etcd]
  depends_on: [etcd1, etcd2, etcd3]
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

services:
  etcd1:
    <<: *etcd
    command: etcd --name etcd1 --advertise-client-urls http://etcd1:2379 --initial-advertise-peer-urls http://etcd1:2380
    volumes: ["ha-etcd1:/data"]

  etcd2:
    <<: *etcd
    command: etcd --name etcd2 --advertise-client-urls http://etcd2:2379 --initial-advertise-peer-urls http://etcd2:2380
    volumes: ["ha-etcd2:/data"]

  etcd3:
    <<: *etcd
    command: etcd --name etcd3 --advertise-client-urls http://etcd3:2379 --initial-advertise-peer-urls http://etcd3:2380
    volumes: ["ha-etcd3:/data"]

  rm1:
    <<: *rm
    command: heddle-rm --advertise rm1:7410 --http-url https://${HTTP_ADDRESS:-127.0.0.1:7480}
    ports:
      - ${RM_ADDRESS:-127.0.0.1:7410}:7410
      - ${HTTP_ADDRESS:-127.0.0.1:7480}:7480
    volumes:
      - ha-rm1:/var/lib/heddle-rm
      - ha-shared:/var/lib/heddle-shared
      - ha-join:/run/heddle-join
      - ./credentials:/run/heddle-credentials

  rm2:
    <<: *rm
    command: heddle-rm --advertise rm2:7410 --http-url https://${HTTP2_ADDRESS:-127.0.0.1:7490}
    ports:
      - ${RM2_ADDRESS:-127.0.0.1:7420}:7410
      - ${HTTP2_ADDRESS:-127.0.0.1:7490}:7480
    volumes:
      - ha-rm2:/var/lib/heddle-rm
      - ha-shared:/var/lib/heddle-shared
      - ha-join:/run/heddle-join
      - ./credentials:/run/heddle-credentials

  node:
    extends: { file: docker-compose.yml, service: node }
    volumes:
      - ha-nodes:/var/lib/heddle-nodes
      - ha-join:/run/heddle-join:ro

networks:
  default:
  # etcd holds the cluster's keys, and has no password here. So the nodes, where tasks run, are not on its
  # network, and the host has no address there.
  etcd:
    internal: true
    driver_opts:
      com.docker.network.bridge.inhibit_ipv4: "true"

# Named apart from those of docker-compose.yml, which hold another cluster.
volumes:
  ha-etcd1:
  ha-etcd2:
  ha-etcd3:
  ha-rm1:
  ha-rm2:
  ha-shared:
  ha-join:
  ha-nodes:
