# The bundled S3 server of the chart and of docker-compose.yml.
set -eu

AWS_ACCESS_KEY_ID=$(cat /secrets/s3_access_key)
AWS_SECRET_ACCESS_KEY=$(cat /secrets/s3_secret_key)
if [ -z "$AWS_ACCESS_KEY_ID" ] || [ -z "$AWS_SECRET_ACCESS_KEY" ]; then
    echo "s3_access_key and s3_secret_key must not be empty, or everyone would be let in." >&2
    exit 2
fi
# The gateway's gRPC port listens wherever S3 does. With a key, which only this process knows, it wants a token.
WEED_JWT_FILER_SIGNING_KEY=$(head -c 30 /dev/urandom | base64)
export AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY WEED_JWT_FILER_SIGNING_KEY

# SeaweedFS's other servers ask for no password, so they stay on loopback.
exec weed -logtostderr server -dir=/data -ip=127.0.0.1 -master.peers=none -master.volumeSizeLimitMB=256 -volume.max=0 \
    -volume.preStopSeconds=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0 -s3.iam=false
