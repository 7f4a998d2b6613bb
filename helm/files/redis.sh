# The bundled Redis of the chart and of docker-compose.yml. It saves nothing: Airflow sends lost tasks again.
set -eu

password=$(sed -n 's|^redis://:\([A-Za-z0-9._~-]\{1,\}\)@.*|\1|p' /secrets/broker_url | grep .) || {
    echo "broker_url must begin with redis://:PASSWORD@, with only letters, digits and ._~- in the password." >&2
    exit 2
}

exec redis-server - <<CONFIGURATION
requirepass $password
save ""
tcp-keepalive 60
CONFIGURATION
