# Two of the protocol's reference servers behind one endpoint. They need Node.js, and npx fetches them
# on the first start. From the repository's root:
#
#   cargo run --release -- serve --config examples/quickstart.yaml

mcp_servers:
  # One of everything in the protocol: try the tool everything-echo.
  everything:
    command: npx
    args: [-y, "@modelcontextprotocol/server-everything"]

  # Reads and writes files under the folders that follow the package's name: try files-list_directory.
  files:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", examples]
