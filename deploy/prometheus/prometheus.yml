# Scrapes a Heddle cluster. Put in the --http address of each resource manager, twice.
# docs/monitoring.md says how to make the token and where the certificate authority is.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The resource managers. The one that leads tells of the cluster, its queues and its jobs too.
  - job_name: heddle
    scheme: https
    authorization: &token
      # Service discovery in Prometheus 2.42 does not take this as the default.
      type: Bearer
      credentials_file: heddle.token
    tls_config: &tls
      ca_file: heddle-ca.pem
    static_configs:
      - targets: ["heddle.example.org:7480"]

  # The nodes. The leader lists them, and asks each as it is scraped.
  - job_name: heddle-nodes
    scheme: https
    authorization: *token
    tls_config: *tls
    http_sd_configs:
      - url: https://heddle.example.org:7480/metrics/nodes
        refresh_interval: 15s
        authorization: *token
        tls_config: *tls
