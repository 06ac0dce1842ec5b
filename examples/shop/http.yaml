# The shop's assistant as it is deployed. Start it first: python examples/shop/app.py
extends: function.yaml
targets:
  - name: shop
    http:
      url: http://127.0.0.1:8080/chat
      body: {message: "{prompt}", session_id: "{session}"}
      session: session_id
      reply: data.messages # data.reply is the text alone, and the rules need the tool's calls too
      blocked: {status: 422}
