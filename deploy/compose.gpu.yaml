# Added to compose.yaml, this gives the workers' container every GPU. It then starts one worker on each.
services:
  workers:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
