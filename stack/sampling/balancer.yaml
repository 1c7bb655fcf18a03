# The first tier of trace sampling: give this after --config=collector-config.yaml.
# Metrics are handled here as before. Each trace goes to one sampler, chosen by its id.
exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      # A fixed list, so that a sampler's restart moves no trace to another: its spans wait on disk.
      static:
        hostnames: ${env:SAMPLERS:-[sampler-0.sampler:4317, sampler-1.sampler:4317]}
    protocol:
      otlp:
        tls: {insecure: true}
        timeout: 30s
        sending_queue: {enabled: false} # it could not be on disk, as the one below is
        retry_on_failure: &retry
          enabled: true
          initial_interval: 1s
          max_interval: 10s
          max_elapsed_time: 0 # never give up
    # A retry at this level repeats a batch to every sampler, so the one above gets long to succeed.
    timeout: 1h
    retry_on_failure: *retry
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824 # 1 GiB

service:
  pipelines:
    traces:
      exporters: [load_balancing]
