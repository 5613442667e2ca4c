self-hosted-runner:
  labels: [sm_110]
config-variables: [SM110_SHARDS]
