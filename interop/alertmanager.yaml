# The four operations on silences that `cargo xtask test-full openapi` uses.
swagger: "2.0"
info: {title: Silences, version: "1"}
basePath: /api/v2/
consumes: [application/json]
produces: [application/json]
paths:
  /silences:
    get:
      operationId: listSilences
      summary: Lists the silences that have all of these matchers.
      parameters:
        - {name: filter, in: query, type: array, items: {type: string}, collectionFormat: multi}
      responses: {200: {description: The silences.}}
    post:
      operationId: createSilence
      summary: Mutes the alerts that match, for a time.
      parameters:
        - {name: silence, in: body, required: true, schema: {$ref: "#/definitions/Silence"}}
      responses: {200: {description: Its id.}}
  /silence/{id}:
    parameters:
      - {name: id, in: path, required: true, type: string}
    get:
      operationId: getSilence
      responses: {200: {description: The silence.}}
    delete:
      operationId: endSilence
      responses: {200: {description: It has expired.}}
definitions:
  Silence:
    type: object
    required: [matchers, startsAt, endsAt, createdBy, comment]
    properties:
      matchers:
        type: array
        items:
          type: object
          properties: {name: {type: string}, value: {type: string}, isRegex: {type: boolean}}
      startsAt: {type: string, format: date-time}
      endsAt: {type: string, format: date-time}
      createdBy: {type: string}
      comment: {type: string}
