# A scheduler, a worker for each core, and the `recon` command, over TLS on a network with no way in or out.
name: pnp-recon

x-member: &member
  image: pnp-recon
  pull_policy: never
  user: ${RECON_USER:?set RECON_USER to the output of "id -u", a colon and that of "id -g"}
  init: true
  networks: [cluster]
  volumes:
    - ${RECON_TLS:?set RECON_TLS to the folder that certificates.sh made}:/tls:ro
    - ${RECON_DATA:?set RECON_DATA to the folder of scans and results}:/data

services:
  scheduler:
    <<: *member
    command: dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787
    restart: unless-stopped

  workers:
    <<: *member
    command: workers.sh tls://scheduler:8786
    depends_on: [scheduler]
    restart: unless-stopped

  recon:
    <<: *member
    entrypoint: recon
    depends_on: [workers]
    profiles: [client]

networks:
  cluster:
    internal: true
