# The head of /openapi.json. The generator takes it from the first file.
openapiOptions:
  file:
    - file: meterd/v1/access.proto
      option:
        info:
          title: meterd
          version: v1
          description: The gRPC API as JSON. A route that only the other kind of server has answers 501.
        securityDefinitions:
          security:
            token: {type: TYPE_API_KEY, in: IN_HEADER, name: Authorization, description: 'Bearer, a space and the token, once the server has tokens'}
        security:
          - securityRequirement:
              token: {}
