# model: /var/lib/stream-explainer/model.sem # optional; put it on the volume stream-explainer-model
kafka:
  bootstrap_servers: kafka:9092
http:
  listen: 0.0.0.0:9464
  external_url: https://explainer.example.org
alertmanager:
  urls: # each replica, not their Service
    - http://alertmanager-0.alertmanager:9093
    - http://alertmanager-1.alertmanager:9093
rekey: {topic: ldms-by-node, partitions: 12}
