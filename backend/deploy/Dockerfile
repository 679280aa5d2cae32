# From the repository's root: docker build -f backend/deploy/Dockerfile -t mao-sessions .
FROM python:3.15-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/mao && /opt/mao/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.15-slim
RUN useradd --system --uid 10001 --no-create-home mao
COPY --from=build /opt/mao /opt/mao
ENV PATH=/opt/mao/bin:$PATH
USER 10001
EXPOSE 9080
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:9080/api/ready')"]
ENTRYPOINT ["mao-server"]
CMD ["serve", "--host", "0.0.0.0"]
