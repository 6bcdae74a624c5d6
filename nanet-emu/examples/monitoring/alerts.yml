# Prometheus alerts for nanet-emu. Name this file under `rule_files`, and the scrape job `nanet-emu`.
# They need a scrape at least once a minute.
groups:
  - name: nanet-emu
    rules:
      - alert: NanetCardGone
        expr: up{job="nanet-emu"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The card at {{ $labels.instance }} does not answer"
          description: "Its log says why it stopped: `journalctl -u nanet-emu`."

      - alert: NanetChannelNotUp
        expr: nanet_channel_state{state!="up"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Channel {{ $labels.channel }} is {{ $labels.state }}"
          description: "`nanet-emu stats` gives the cause and the remedy."

      - alert: NanetOutage
        expr: increase(nanet_channel_outages_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The link of channel {{ $labels.channel }} has been down"
          description: "What was sent meanwhile is lost, and no counter has it."

      - alert: NanetDropping
        expr: increase(nanet_lost_total[5m]) > 0 or increase(nanet_channel_overruns_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: 'The card is losing data: {{ or $labels.part "overruns" }}'
          description: "`nanet-emu stats` gives each reason, with its remedy."

      - alert: NanetNicDropping
        expr: increase(nanet_upstream_dropped_total{reason=~"nic_dropped|nic_missed"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A NIC is dropping frames before the card sees them: {{ $labels.reason }}"
          description: "They may be the detector's. Enlarge its ring with `ethtool -G`, and see `ethtool -S`."

      - alert: NanetGaps
        expr: increase(nanet_stage_gaps_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The stage {{ $labels.stage }} finds gaps in the data: {{ $labels.kind }}"
          description: "`nanet-emu top` shows whose. If the card drops nothing, check the senders and the wire."

      - alert: NanetSourceLosing
        expr: increase(nanet_source_missing_total[5m]) > 0 or increase(nanet_source_displaced_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Datagrams of {{ $labels.source }} are missing, or out of step"
          description: "If it is the only one, check that sender and its cable."

      # A pause of all sources, as between two runs, is no fault.
      - alert: NanetSourceSilent
        expr: >-
          increase(nanet_source_received_total[3m]) == 0
          and increase(nanet_source_received_total[1h]) > 0
          and ignoring (source) increase(nanet_stage_received_total[3m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} has stopped sending, while others go on"
          description: "Check that sender. One that has come back from another port is a new source."

      - alert: NanetHoldTooShort
        expr: nanet_stage_hold_needed_seconds > nanet_stage_hold_seconds
        labels: {severity: warning}
        annotations:
          summary: "A source has lagged by over half the hold of {{ $labels.stage }}"
          description: "Start the card with a hold of {{ $value | humanizeDuration }}, or mend that source."

      - alert: NanetApplicationBehind
        expr: nanet_clop_occupied_buffers / nanet_clop_buffers > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Process {{ $labels.pid }} has few free buffers left"
          description: "It must release them sooner, or register more."

      # Put your own budget, in seconds, in place of the 1.
      - alert: NanetSlow
        expr: histogram_quantile(0.99, rate(nanet_buffer_latency_seconds_bucket[5m])) > 1
        labels: {severity: warning}
        annotations:
          summary: "1% of the buffers of process {{ $labels.pid }} take {{ $value | humanizeDuration }} or more"
          description: "A stage may be waiting out its hold for an absent source, or the CLOP's timeout is long."
