# The bundled PostgreSQL of the chart and of docker-compose.yml. The superuser has no password, and so no way in over
# the network. Each start gives the two owners the passwords in their URLs.
set -eu

password_in() {
    sed -n 's|^postgresql://'"$1"':\([A-Za-z0-9._~-]\{1,\}\)@.*|\1|p' "/secrets/$2" | grep . && return
    echo "$2 must begin with postgresql://$1:PASSWORD@, with only letters, digits and ._~- in the password." >&2
    return 2
}

# Without a listening server. A failed statement is not logged, since it may hold a password.
execute_in() {
    postgres --single -D "$1" -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null
}

patchwatt_password=$(password_in patchwatt database_url)
airflow_password=$(password_in airflow airflow_database_url)
data=/var/lib/postgresql/data/cluster

if [ ! -d $data ]; then
    rm -rf $data.partial
    initdb --pgdata=$data.partial --username=postgres --auth-local=peer --auth-host=scram-sha-256 \
        --encoding=UTF8 --locale=C.UTF-8 --data-checksums --no-instructions
    echo "host all all all scram-sha-256" >>$data.partial/pg_hba.conf
    execute_in $data.partial <<SQL
CREATE ROLE patchwatt LOGIN CREATEROLE
CREATE ROLE airflow LOGIN
CREATE DATABASE patchwatt OWNER patchwatt
CREATE DATABASE airflow OWNER airflow
REVOKE ALL ON DATABASE airflow FROM PUBLIC
SQL
    mv $data.partial $data
fi

# Kubernetes opens a volume to its group, which PostgreSQL refuses.
chmod 700 $data
execute_in $data <<SQL
ALTER ROLE patchwatt PASSWORD '$patchwatt_password'
ALTER ROLE airflow PASSWORD '$airflow_password'
SQL
exec postgres -D $data -c 'listen_addresses=*' -c unix_socket_directories=/tmp -c max_connections=300 "$@"
