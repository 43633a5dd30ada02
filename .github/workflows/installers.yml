name: Installers

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  # Set-up also builds an engine for the runner itself, which no installer carries.
  PACKTRAIN_BACKEND: cpu
  PYTHON_VERSION: "3.11"

defaults:
  run:
    shell: bash

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        # Ubuntu 22.04 has glibc 2.35, which makes that the oldest that the packages run on.
        include:
          - edition: standard
            image: ubuntu:22.04
          - edition: cuda
            image: nvidia/cuda:12.8.1-devel-ubuntu22.04
    runs-on: ubuntu-24.04
    container: ${{ matrix.image }}
    env:
      DEBIAN_FRONTEND: noninteractive
      APPIMAGE_RUNTIME: /tmp/appimage-runtime
      # Empty in the container. setup-python would otherwise take the host's Python, which needs a newer glibc.
      AGENT_TOOLSDIRECTORY: /opt/hostedtoolcache
    steps:
      - name: Install the tools
        run: |
          apt-get update
          apt-get install --yes build-essential ca-certificates curl git libsqlite3-0 libwayland-cursor0 \
            squashfs-tools xauth xvfb xz-utils
          curl -fsSL -o /etc/apt/trusted.gpg.d/lunarg.asc https://packages.lunarg.com/lunarg-signing-key-pub.asc
          curl -fsSL -o /etc/apt/sources.list.d/lunarg.list https://packages.lunarg.com/vulkan/lunarg-vulkan-jammy.list
          apt-get update
          apt-get install --yes vulkan-sdk
          curl -fsSL -o "$APPIMAGE_RUNTIME" \
            https://github.com/AppImage/type2-runtime/releases/download/20251108/runtime-x86_64
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - name: Build
        run: python run package --edition ${{ matrix.edition }}
      - name: Install and try the .deb
        run: |
          apt-get install --yes ./dist/*.deb
          xvfb-run .venv/bin/python -m tests.installers.smoke /usr/bin/packtrain
      - name: Try the AppImage
        run: |
          # A container cannot mount it.
          image=$(echo dist/*.AppImage)
          "$image" --appimage-extract >/dev/null
          xvfb-run .venv/bin/python -m tests.installers.smoke "$PWD/squashfs-root/AppRun"
      - uses: actions/upload-artifact@v7
        with:
          name: linux-${{ matrix.edition }}
          path: dist/
          if-no-files-found: error

  windows:
    strategy:
      fail-fast: false
      matrix:
        edition: [standard, cuda]
    runs-on: windows-2022
    env:
      # Short, because the shader build's paths come close to Windows' limit.
      PACKTRAIN_BUILD_CACHE: 'C:\b'
      VULKAN_SDK: 'C:\VulkanSDK\1.4.357.0'
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - name: Install the tools
        shell: pwsh
        run: |
          $version = Split-Path $env:VULKAN_SDK -Leaf
          $setup = "$env:RUNNER_TEMP\vulkan.exe"
          curl.exe -fsSL -o $setup "https://sdk.lunarg.com/sdk/download/$version/windows/vulkansdk-windows-X64-$version.exe"
          Start-Process -Wait $setup "--accept-licenses --default-answer --confirm-command install"
          choco install --yes --no-progress nsis
          Add-Content $env:GITHUB_PATH "$env:VULKAN_SDK\Bin", "${env:ProgramFiles(x86)}\NSIS"
      - if: matrix.edition == 'cuda'
        uses: Jimver/cuda-toolkit@v0.2.35
        with:
          cuda: 12.8.0
          method: network
          sub-packages: '["nvcc", "cudart", "cublas", "cublas_dev", "nvml_dev", "thrust"]'
      - name: Build
        env:
          WINDOWS_SIGN_COMMAND: ${{ secrets.WINDOWS_SIGN_COMMAND }}
          # For the shader compiler, which is a CMake project of its own. The runner has MinGW on PATH too.
          CC: cl
          CXX: cl
        # In a developer prompt the recipe uses Ninja, which compiles CUDA on every core.
        shell: cmd
        run: |
          call "%ProgramFiles%\Microsoft Visual Studio\2022\Enterprise\VC\Auxiliary\Build\vcvars64.bat" || exit /b 1
          python run package --edition ${{ matrix.edition }}
      - name: Install and try it
        shell: pwsh
        run: |
          $setup = Start-Process -Wait -PassThru (Get-Item dist\*.exe).FullName /S
          if ($setup.ExitCode) { exit $setup.ExitCode }
          $app = "$env:ProgramFiles\Packtrain"
          .venv\Scripts\python -m tests.installers.smoke "$app\packtrain.exe" "$app\packtrain-window.exe"
      - name: Check the firewall, then uninstall
        shell: pwsh
        run: |
          $app = "$env:ProgramFiles\Packtrain"
          function Get-Rules { Get-NetFirewallRule | Where-Object DisplayName -eq "Packtrain on private networks" }
          if ("$((Get-Rules).Profile)" -ne "Private Private") { throw "The firewall rules are wrong." }
          # This waits for the copy of itself that the uninstaller starts, too.
          Start-Process -Wait "$app\uninstall-packtrain.exe" /S
          if ((Get-Rules) -or (Test-Path $app)) { throw "The uninstaller left something behind." }
      - uses: actions/upload-artifact@v7
        with:
          name: windows-${{ matrix.edition }}
          path: dist/
          if-no-files-found: error

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - name: Load the signing credentials, if there are any
        env:
          CERTIFICATE: ${{ secrets.MACOS_CERTIFICATE }}
          PASSWORD: ${{ secrets.MACOS_CERTIFICATE_PASSWORD }}
          APPLE_ID: ${{ secrets.APPLE_ID }}
          APPLE_APP_PASSWORD: ${{ secrets.APPLE_APP_PASSWORD }}
          APPLE_TEAM_ID: ${{ secrets.APPLE_TEAM_ID }}
        run: |
          [ -n "$CERTIFICATE" ] || exit 0
          keychain=$RUNNER_TEMP/signing.keychain-db key=$(uuidgen)
          base64 --decode <<<"$CERTIFICATE" >"$RUNNER_TEMP/signing.p12"
          security create-keychain -p "$key" "$keychain"
          security set-keychain-settings "$keychain"
          security unlock-keychain -p "$key" "$keychain"
          security import "$RUNNER_TEMP/signing.p12" -k "$keychain" -P "$PASSWORD" -T /usr/bin/codesign
          security set-key-partition-list -S apple-tool:,apple: -k "$key" "$keychain" >/dev/null
          security list-keychains -d user -s "$keychain" login.keychain-db
          echo "MACOS_SIGNING_IDENTITY=Developer ID Application" >>"$GITHUB_ENV"
          [ -n "$APPLE_ID" ] || exit 0
          xcrun notarytool store-credentials packtrain --keychain "$keychain" \
            --apple-id "$APPLE_ID" --password "$APPLE_APP_PASSWORD" --team-id "$APPLE_TEAM_ID"
          echo "MACOS_NOTARY_PROFILE=packtrain" >>"$GITHUB_ENV"
          echo "MACOS_NOTARY_KEYCHAIN=$keychain" >>"$GITHUB_ENV"
      - name: Build
        run: python run package
      - name: Install and try it
        run: |
          hdiutil attach -nobrowse -mountpoint "$RUNNER_TEMP/image" dist/*.dmg
          ditto "$RUNNER_TEMP/image/Packtrain.app" /Applications/Packtrain.app
          hdiutil detach "$RUNNER_TEMP/image"
          codesign --verify --deep --strict /Applications/Packtrain.app
          programs=/Applications/Packtrain.app/Contents/MacOS
          .venv/bin/python -m tests.installers.smoke $programs/packtrain $programs/packtrain-window
      - uses: actions/upload-artifact@v7
        with:
          name: macos
          path: dist/
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [linux, windows, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - name: Attach the installers to the tag's release
        run: |
          if [ ! -e "packtrain_${GITHUB_REF_NAME#v}_amd64.deb" ]; then
            echo "::error::$GITHUB_REF_NAME is not the app's version; change __version__ or the tag."
            exit 1
          fi
          sha256sum [Pp]acktrain* >SHA256SUMS
          gh release view "$GITHUB_REF_NAME" >/dev/null || gh release create "$GITHUB_REF_NAME" --generate-notes
          gh release upload --clobber "$GITHUB_REF_NAME" [Pp]acktrain* SHA256SUMS
