version: v2
plugins:
  - {local: protoc-gen-go, out: ., opt: paths=source_relative}
  - {local: protoc-gen-go-grpc, out: ., opt: paths=source_relative}
  # scripts/proto writes routes.yaml, and puts what these two make in its place.
  - local: protoc-gen-grpc-gateway
    out: ../internal/serve/rest/routes
    opt: [paths=source_relative, standalone=true, grpc_api_configuration=routes.yaml]
  - local: protoc-gen-openapiv2
    out: ../internal/serve/rest/routes
    strategy: all
    opt: [allow_merge=true, merge_file_name=meterd, json_names_for_fields=false, grpc_api_configuration=routes.yaml, openapi_configuration=openapi.yaml]
