# Stands in for the images of PostgreSQL, Redis and SeaweedFS, with their users and folders. The test mounts weed.
FROM debian:bookworm-slim AS bundled
RUN groupadd --gid 999 postgres \
    && useradd --uid 999 --gid 999 --home-dir /var/lib/postgresql postgres \
    && install --directory --owner 999 --group 999 /var/lib/postgresql /var/lib/postgresql/data \
    && install --directory --owner 1000 --group 1000 /data \
    && mkdir /etc/postgresql-common \
    && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends postgresql-15 redis-server wget
ENV PATH=$PATH:/usr/lib/postgresql/15/bin
